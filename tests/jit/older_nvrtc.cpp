// An NVRTC 12.6, which knows no GPU past sm_90. raddle must not get as far as compiling with it.
extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 6;
  return 0;
}

int nvrtcGetNumSupportedArchs(int* count) {
  *count = 1;
  return 0;
}

int nvrtcGetSupportedArchs(int* archs) {
  *archs = 90;
  return 0;
}

#define RADDLE_FAILS(name) \
  int name() { return 1; }
RADDLE_FAILS(nvrtcAddNameExpression)
RADDLE_FAILS(nvrtcCompileProgram)
RADDLE_FAILS(nvrtcCreateProgram)
RADDLE_FAILS(nvrtcDestroyProgram)
RADDLE_FAILS(nvrtcGetCUBIN)
RADDLE_FAILS(nvrtcGetCUBINSize)
RADDLE_FAILS(nvrtcGetErrorString)
RADDLE_FAILS(nvrtcGetLoweredName)
RADDLE_FAILS(nvrtcGetPTX)
RADDLE_FAILS(nvrtcGetPTXSize)
RADDLE_FAILS(nvrtcGetProgramLog)
RADDLE_FAILS(nvrtcGetProgramLogSize)
}

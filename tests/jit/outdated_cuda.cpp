// CUDA 11.8's driver and NVRTC 12.4, as far as raddle gets with them.
#ifndef RADDLE_DRIVER_VERSION
#define RADDLE_DRIVER_VERSION 11080
#endif

extern "C" int cuDriverGetVersion(int* version) {
  *version = RADDLE_DRIVER_VERSION;
  return 0;
}

extern "C" int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 4;
  return 0;
}

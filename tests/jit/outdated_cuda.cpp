// CUDA 11.8's driver and NVRTC 12.4, as far as raddle gets with them.
extern "C" int cuDriverGetVersion(int* version) {
  *version = 11080;
  return 0;
}

extern "C" int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 4;
  return 0;
}

target_sources(cuda_tests PRIVATE product.cpp)

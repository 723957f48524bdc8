# What the wheel holds beside the Python files, all in the package's folder.

# A wheel has no symbolic links, so the library has one name.
set_property(TARGET visops PROPERTY VERSION)
set_property(TARGET visops PROPERTY SOVERSION)
install(TARGETS visops visops-tune DESTINATION visops)
install(DIRECTORY databases DESTINATION visops)

# NVIDIA's wheels come first, so that the library, the tuner and PyTorch share one cuBLASLt.
foreach(target visops visops-tune)
  visops_search_for_cublaslt(${target} $ORIGIN/../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib
                             $ORIGIN/../nvidia/cublas/lib)
endforeach()

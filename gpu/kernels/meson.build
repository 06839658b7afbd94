# Each file is embedded as a fat binary, and built for the host into the tests' stand-in driver.
gpu_kernel_sources = {}
gpu_kernel_sources += {'fold': files('fold.c')}
gpu_kernel_sources += {'moe': files('moe.c')}

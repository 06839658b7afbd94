built_in_sources = []
foreach name, source : gpu_kernel_sources
  built_in_sources += source
endforeach
built_in_kernels = static_library(
  'built_in_kernels',
  built_in_sources,
  c_args: ['-include', meson.current_source_dir() / 'built_in.h'],
  include_directories: [root_include, ipc_include, gpu_include],
)

# These two are alone in their folder, which tests put on LD_LIBRARY_PATH. They are never installed.
nvml_stand_in = shared_library(
  'nvidia-ml',
  'nvml.c',
  soversion: '1',
  include_directories: root_include,
)
cuda_stand_in = shared_library(
  'cuda',
  'arena.c',
  'buffers.c',
  'call.c',
  'capture.c',
  'devices.c',
  'graphs.c',
  'grid.c',
  'modules.c',
  'queue.c',
  'streams.c',
  'transfers.c',
  'turns.c',
  'vmm.c',
  'work.c',
  soversion: '1',
  link_whole: built_in_kernels,
  link_args: ['-Wl,-z,nodelete', '-Wl,-Bsymbolic'],
  include_directories: gpu_include,
  implicit_include_directories: false,
  dependencies: [base, threads, cc.find_library('m')],
)
cuda_stand_in_dir = meson.current_build_dir()

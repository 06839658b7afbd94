gpu_include = include_directories('include')

install_data(
  'include/railyard/device.h',
  'include/railyard/device_port.h',
  install_dir: include_dir / 'railyard',
  install_tag: 'devel',
)

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
if nvcc.found()
  # Makes a custom_target's one input, a C or CUDA file, into a fat binary.
  compile_for_gpus = [
    nvcc,
    ['-x', 'cu', '--fatbin', '-std=c++17', '--fmad=false', '--Werror', 'all-warnings'],
    ['-Xfatbin', '-compress-all'],
    '-I' + meson.project_source_root(),
    '-I' + meson.project_source_root() / 'ipc/include',
    '-I' + meson.current_source_dir() / 'include',
    ['-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
  ]
  foreach architecture : get_option('gpu_architectures')
    compile_for_gpus += '--generate-code=arch=compute_@0@,code=sm_@0@'.format(architecture)
  endforeach
endif

subdir('kernels')

gpu_images = []
if nvcc.found()
  foreach name, source : gpu_kernel_sources
    gpu_images += custom_target(
      input: source,
      output: name + '.fatbin',
      depfile: name + '.fatbin.d',
      command: compile_for_gpus,
    )
  endforeach
endif
embed_images = find_program('embed.sh')
gpu_image_table = custom_target(
  output: 'images.c',
  command: [embed_images, 'gpu_images', gpu_images],
  capture: true,
)

gpu_dependencies = [ipc, threads, dependency('dl')]
gpu_library = static_library(
  'gpu',
  'device.c',
  'driver.c',
  'fold.c',
  'fold_split.c',
  'launch.c',
  'memory.c',
  'result.c',
  'stream.c',
  gpu_image_table,
  include_directories: gpu_include,
  dependencies: gpu_dependencies,
)
gpu = declare_dependency(
  link_with: gpu_library,
  include_directories: gpu_include,
  dependencies: gpu_dependencies,
)

subdir('stand_in')

app_image = []
if nvcc.found()
  app_image = custom_target(
    input: 'app_kernels.c',
    output: 'app.fatbin',
    depfile: 'app.fatbin.d',
    command: compile_for_gpus,
  )
endif
app_image_table = custom_target(
  output: 'app_images.c',
  command: [embed_images, 'app_images', app_image],
  capture: true,
)

# A dictionary, so that a test can add settings: cuda_environment + {'CUDA_STAND_IN_LACKS': 'peer'}
cuda_environment = {'LD_LIBRARY_PATH': cuda_stand_in_dir}
cuda_support = declare_dependency(
  link_with: static_library(
    'cuda_support',
    'app_kernels.c',
    'support.c',
    app_image_table,
    dependencies: gpu,
  ),
  dependencies: gpu,
)

cuda_isolation = static_library('cuda_isolation', 'isolation.c', dependencies: [cuda_support, cmocka])
foreach name : ['devices', 'graphs', 'kernels', 'memory', 'streams']
  test(
    'cuda-' + name,
    executable(
      'test_' + name,
      'test_@0@.c'.format(name),
      link_with: cuda_isolation,
      dependencies: [cuda_support, cmocka],
    ),
    env: cuda_environment,
    depends: cuda_stand_in,
    suite: 'cuda',
    timeout: 300,
  )
endforeach

test(
  'cuda-unbuilt',
  executable('test_unbuilt', 'test_unbuilt.c', dependencies: [gpu, cmocka]),
  suite: 'cuda',
)
test(
  'cuda-abi',
  find_program('abi.sh'),
  args: [meson.project_source_root(), nvcc.found() ? nvcc.full_path() : '', cc.cmd_array()],
  suite: 'cuda',
  timeout: 120,
)

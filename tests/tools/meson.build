corrupter = shared_module(
  'corrupter',
  'corrupter.c',
  dependencies: librail.partial_dependency(includes: true),
)

lazy_loop = executable(
  'loop-lazy',
  'lazy_library.c',
  include_directories: root_include,
  link_whole: timing_loop,
)

tools_environment = {
  'BUILD_ROOT': meson.project_build_root(),
  'CORRUPTER': corrupter.full_path(),
  'CUDA_STAND_IN': nvcc.found() ? cuda_stand_in_dir : '',
  'EXAMPLE': example_allreduce.full_path(),
  'INSTALL_PREFIX': get_option('prefix'),
  'RAILCTL': railctl.full_path(),
  'RAILD': raild.full_path(),
  'SANITIZE': get_option('b_sanitize') == 'none' ? '' : get_option('b_sanitize'),
  'SOURCE_ROOT': meson.project_source_root(),
}

tools_under_test = [
  corrupter,
  cuda_stand_in,
  example_allreduce,
  installed_targets,
  lazy_loop,
  libnccl,
  nccl_net_plugin,
  railctl,
  raild,
  timing_programs,
]

foreach name : ['bench', 'bench-gpu', 'bench-one-sided', 'compare', 'install', 'per-user', 'run', 'status', 'usage']
  test(
    'railctl-' + name,
    find_program(name + '.sh'),
    suite: 'tools',
    protocol: 'tap',
    env: tools_environment,
    depends: tools_under_test,
    timeout: 120,
  )
endforeach

test(
  'pytest',
  find_program('run.sh'),
  suite: 'python',
  env: {
    'BUILD_ROOT': meson.project_build_root(),
    'CC': ' '.join(cc.cmd_array()),
    'CUDA_STAND_IN': nvcc.found() ? cuda_stand_in_dir : '',
    'RAILCTL': railctl.full_path(),
    'RAILD': raild.full_path(),
    'SANITIZE': get_option('b_sanitize') == 'none' ? '' : get_option('b_sanitize'),
  },
  depends: [cuda_stand_in, railctl, raild, get_variable('python_core', [])],
  # The longest test starts first.
  priority: 100,
  timeout: 900,
)

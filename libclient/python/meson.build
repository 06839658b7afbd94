if for_wheel
  install_subdir(
    'railyard',
    install_dir: python.get_install_dir(),
    exclude_directories: '__pycache__',
  )
endif

core_sources = [
  'core/client.c',
  'core/communicator.c',
  'core/domain.c',
  'core/exchange.c',
  'core/exit.c',
  'core/facility.c',
  'core/graph.c',
  'core/module.c',
  'core/pool.c',
  'core/request.c',
  'core/step.c',
]

# Only a wheel installs the extension. Other builds compile it for the linter and the sanitizers.
if python_headers.found()
  python_core = shared_module(
    '_core',
    core_sources,
    name_prefix: '',
    name_suffix: 'abi3.so',
    c_args: '-DPy_LIMITED_API=0x030A0000',
    dependencies: [base, librail, threads, python_headers.as_system()],
    kwargs: for_wheel ? {
      'install': true,
      'install_dir': package_dir,
      'install_rpath': '$ORIGIN/lib',
    } : {},
  )
endif

if not is_variable('librail')
  subdir_done()
endif

railctl = executable(
  'railctl',
  'cli.c',
  'main.c',
  'bench/command.c',
  'bench/measure.c',
  'bench/operation.c',
  'bench/pattern.c',
  'bench/report.c',
  'bench/settings.c',
  'run/cluster.c',
  'run/command.c',
  'run/launch.c',
  'run/placement.c',
  'run/process.c',
  'run/supervisor.c',
  'status/command.c',
  'status/print.c',
  'status/query.c',
  dependencies: [librail, ipc, jansson, cc.find_library('m')],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)

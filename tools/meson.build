subdir('chakra')
subdir('doctor')
subdir('replay')
subdir('service')
subdir('settings')
subdir('status')
subdir('topo')
subdir('trace')
subdir('why')

railctl = executable(
  'railctl',
  'cli.c',
  'flags.c',
  'main.c',
  'bench/command.c',
  'bench/device.c',
  'bench/measure.c',
  'bench/one_sided/barrier.c',
  'bench/one_sided/batch.c',
  'bench/one_sided/moe.c',
  'bench/one_sided/put.c',
  'bench/one_sided/report.c',
  'bench/one_sided/settings.c',
  'bench/one_sided/signal.c',
  'bench/one_sided/tally.c',
  'bench/one_sided/trial.c',
  'bench/operation.c',
  'bench/pattern.c',
  'bench/report.c',
  'bench/settings.c',
  'lease/command.c',
  'lease/request.c',
  'run/cluster.c',
  'run/command.c',
  'run/launch.c',
  'run/placement.c',
  'run/process.c',
  'run/supervisor.c',
  doctor_tool_sources,
  replay_tool_sources,
  service_tool_sources,
  settings_tool_sources,
  status_tool_sources,
  topo_tool_sources,
  trace_tool_sources,
  why_tool_sources,
  dependencies: [
    librail,
    cabling,
    chakra,
    gpu,
    jansson,
    threads,
    cc.find_library('m'),
    doctor_tool_dependencies,
    replay_core,
  ],
  install: true,
  install_dir: bin_dir,
  install_rpath: '$ORIGIN' / lib_from_bin,
)

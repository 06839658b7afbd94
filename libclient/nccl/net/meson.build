nccl_net_version_script = meson.current_source_dir() / 'plugin.map'

nccl_net_plugin = shared_library(
  'nccl-net-rail',
  'connection.c',
  'context.c',
  'copier.c',
  'joins.c',
  'mirror.c',
  'ordered_copy.c',
  'plugin.c',
  'receives.c',
  'report.c',
  'sends.c',
  dependencies: nccl_common,
  # NCCL unloads a plugin after its last communicator, which would lose the process's client.
  link_args: ['-Wl,--version-script=' + nccl_net_version_script, '-Wl,-z,nodelete'],
  link_depends: nccl_net_version_script,
  install: true,
  install_dir: nccl_dir,
  install_rpath: '$ORIGIN/..',
)

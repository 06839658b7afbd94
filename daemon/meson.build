subdir('bpf')
subdir('clients')
subdir('gpus')
subdir('handover')
subdir('io')
subdir('membership')
subdir('peers')
subdir('probe')
subdir('rails')
subdir('relays')
subdir('service')
subdir('status')
subdir('tenants')
subdir('topology')
subdir('trace')
subdir('why')

control_plane_dependencies = [proxy, cabling, jansson, libsodium, bpf_dependencies, service_dependencies]

control_plane_library = static_library(
  'control_plane',
  'config.c',
  'config_change.c',
  'config_keep.c',
  'config_load.c',
  'config_rails.c',
  'config_reach.c',
  'config_tenants.c',
  'config_topology.c',
  'daemon.c',
  'options.c',
  'proxies.c',
  bpf_sources,
  checkup_sources,
  clients_sources,
  gpus_sources,
  handover_sources,
  io_sources,
  membership_sources,
  peers_sources,
  rails_sources,
  relays_sources,
  service_sources,
  status_sources,
  tenants_sources,
  topology_sources,
  trace_sources,
  why_sources,
  dependencies: control_plane_dependencies,
)
control_plane = declare_dependency(
  link_with: control_plane_library,
  dependencies: control_plane_dependencies,
)

raild = executable(
  'raild',
  'main.c',
  dependencies: control_plane,
  install: true,
  install_dir: bin_dir,
)

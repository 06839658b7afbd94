doctor_tool_sources = files(
  'check_host.c',
  'check_network.c',
  'check_peer.c',
  'command.c',
  'errand.c',
  'facts.c',
  'facts_devices.c',
  'findings.c',
  'key.c',
  'keygen.c',
  'transfer.c',
)
doctor_tool_dependencies = [gpu, libsodium]

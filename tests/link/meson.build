test_memory_transport = declare_dependency(
  link_with: static_library('memory_transport', 'memory_transport.c', dependencies: base),
  dependencies: base,
)

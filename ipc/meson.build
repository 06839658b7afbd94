ipc_library = static_library(
  'ipc',
  'client_page.c',
  dependencies: plan,
)
ipc = declare_dependency(link_with: ipc_library, dependencies: plan)

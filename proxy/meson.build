subdir('engine')
subdir('link')
subdir('transport/verbs')
subdir('transport/ofi')

proxy_library = static_library(
  'proxy',
  'archive.c',
  'event_queue.c',
  'gpu/cuda_device.c',
  'gpu/gpu_set.c',
  'json.c',
  'priority.c',
  'proxy.c',
  'share.c',
  'thread.c',
  'transport/poller.c',
  'transport/tcp.c',
  'transport/tcp_stream.c',
  'worker.c',
  engine_sources,
  link_sources,
  ofi_sources,
  verbs_sources,
  dependencies: [gpu, jansson, liburing, threads, ofi_headers, verbs_headers],
)
proxy = declare_dependency(link_with: proxy_library, dependencies: [gpu, jansson, liburing, threads])

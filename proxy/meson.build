subdir('engine')

proxy_library = static_library(
  'proxy',
  'event_queue.c',
  'proxy.c',
  'share.c',
  'link/channel.c',
  'link/link.c',
  'link/receiver.c',
  'link/sender.c',
  'link/transfer.c',
  'link/window.c',
  'transport/poller.c',
  'transport/tcp.c',
  'transport/tcp_stream.c',
  engine_sources,
  dependencies: [ipc, liburing, threads],
)
proxy = declare_dependency(link_with: proxy_library, dependencies: [ipc, liburing, threads])

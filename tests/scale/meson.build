scale_wraps = []
foreach name : [
  'accept4',
  'bind',
  'calloc',
  'clock_gettime',
  'close',
  'connect',
  'descriptor_limit',
  'epoll_create1',
  'epoll_ctl',
  'epoll_wait',
  'free',
  'getpeername',
  'getsockname',
  'listen',
  'malloc',
  'outbox_post',
  'randombytes_buf',
  'realloc',
  'reallocarray',
  'recv',
  'send',
  'setsockopt',
  'socket',
  'worker_submit',
]
  scale_wraps += '-Wl,--wrap=' + name
endforeach

large_cluster = declare_dependency(
  link_whole: static_library(
    'large_cluster',
    'cluster.c',
    'fabric.c',
    'heap.c',
    'node.c',
    'ranks.c',
    'sockets.c',
    'timeline.c',
    dependencies: control_plane,
  ),
  link_args: scale_wraps,
  dependencies: control_plane,
)

executable('scale', 'scale.c', dependencies: large_cluster)

# Perturbing would write to every link's rings.
test(
  'scale',
  executable('test_scale', 'test_scale.c', '../daemon/reload.c', dependencies: [large_cluster, cmocka]),
  suite: 'sim',
  timeout: 120,
  env: {'MALLOC_PERTURB_': '0'},
)

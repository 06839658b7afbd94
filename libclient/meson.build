public_include = include_directories('include', '../ipc/include', '../gpu/include')
version_script = meson.current_source_dir() / 'librail.map'

subdir('moe')

librail_library = shared_library(
  'rail',
  'after.c',
  'await.c',
  'client.c',
  'comm.c',
  'device/batch.c',
  'device/call.c',
  'device/device.c',
  'device/enqueue.c',
  'device/keeper.c',
  'device/loader.c',
  'device/memory.c',
  'device/parts.c',
  'device/progress.c',
  'device/staging.c',
  'device/tender.c',
  'device/watch.c',
  'error.c',
  'graph/build.c',
  'graph/compile.c',
  'graph/exchange.c',
  'graph/launch.c',
  'graph/node.c',
  'graph/runner.c',
  'graph/runner_install.c',
  'graph/runner_trace.c',
  'graph/staging.c',
  'group.c',
  'helper.c',
  'immediate.c',
  'join.c',
  'launcher.c',
  'lifeline.c',
  'locate.c',
  'mappings.c',
  'memory.c',
  'operations.c',
  'order.c',
  'process.c',
  'recorder.c',
  'request.c',
  'rma/agree.c',
  'rma/calls.c',
  'rma/domain.c',
  'rma/on_gpu.c',
  'rma/wait.c',
  'rma/window.c',
  'roll.c',
  'rpc.c',
  'settings.c',
  'shrink.c',
  'split.c',
  'timing.c',
  'wait.c',
  moe_sources,
  include_directories: public_include,
  dependencies: [gpu, threads],
  # Its fork and exit hooks cannot be taken back, so it is never unloaded.
  link_args: ['-Wl,--version-script=' + version_script, '-Wl,-z,nodelete'],
  link_depends: version_script,
  # A wheel holds no symbolic links, so there the file itself bears the soname.
  kwargs: for_wheel ? {} : {'version': meson.project_version()},
  soversion: meson.project_version().split('.')[0],
  install: true,
  install_dir: lib_dir,
)
librail = declare_dependency(link_with: librail_library, include_directories: public_include)

install_subdir('include/railyard', install_dir: include_dir, install_tag: 'devel')
if not for_wheel
  import('pkgconfig').generate(
    name: 'railyard',
    description: 'Collectives and messages through the Railyard daemon',
    libraries: ['-L${libdir}', '-lrail'],
  )
endif

subdir('nccl')
subdir('python')

project(
  'railyard',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: [
    'c_std=c11',
    'buildtype=debugoptimized',
    'warning_level=2',
    'werror=true',
    'libdir=lib',
  ],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DRAILYARD_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden',
  '-ffp-contract=off',
  '-Wshadow',
  '-Wvla',
  '-Wmissing-prototypes',
  '-Wstrict-prototypes',
  language: 'c',
)

root_include = include_directories('.')
threads = dependency('threads')
liburing = dependency('liburing', version: '>=2.3')
inih = dependency('inih')
jansson = dependency('jansson')
libsodium = dependency('libsodium')

# Lowest layer first: a folder uses only those above it in this list.
subdir('base')
subdir('plan')
subdir('ipc')
subdir('proxy')
subdir('daemon')
subdir('libclient')
subdir('tools')
subdir('examples')
subdir('bench')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('tests')
endif

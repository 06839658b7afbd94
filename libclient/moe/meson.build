moe_sources = files('calls.c', 'create.c', 'launch.c', 'layout.c', 'on_gpu.c')

topology_sources = files('gpu_links.c', 'report.c')

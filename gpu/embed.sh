#!/bin/sh
# Usage: embed.sh TABLE [NAME.fatbin]...
# Prints the C source of a table like images.h's, which takes in the files when it is compiled.
set -eu

table=$1
shift
echo '#include "gpu/images.h"'
rows=
for path; do
	name=$(basename "$path" .fatbin)
	# The checksum is for compiler caches, which do not look inside .incbin.
	cat <<END
extern const char image_of_${name}[] __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\\n.balign 64\\nimage_of_$name:\\n"
	".incbin \\"$path\\" /* $(cksum <"$path") */\\n.popsection");
END
	rows="$rows{ \"$name\", image_of_$name }, "
done
echo "const struct gpu_image ${table}[] = { $rows{ 0 } };"

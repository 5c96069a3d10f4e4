set -eu
umask 077
[ "$(id -u)" = 0 ] || { echo "Run this script as root." >&2; exit 1; }
[ ! -e "$boot_path" ] || { echo "This machine has joined a cluster. Bake on one that has not." >&2; exit 1; }
find_arch
case " $seeds" in
*" $arch/"*) ;;
*) echo "The group has no nodeup for $arch." >&2; exit 1 ;;
esac
mkdir -p "$seed_dir"
label
for s in $seeds; do
	s=${s#*/}
	get "${s%/*}" "${s#*/}"
	echo
done
umask 022
printf '%s\n' "$recipe" | "$seed_dir/nodeup" bake
echo "Programs and images are in place."

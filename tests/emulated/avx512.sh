#!/usr/bin/env bash
# avx512.sh FOLDER PROGRAM...
# Runs GoogleTest programs on an emulated processor with AVX-512: Bochs boots Linux from a disc
# made in FOLDER that holds them. GTEST_FILTER chooses the tests.
set -euo pipefail
work=$(realpath -m "$1")
shift
# These also fail there with TAPER_SIMD=avx2, which passes on hardware: Bochs 2.7 has inaccurate long
# double functions, and rounds float16's ties wrongly.
filter=${GTEST_FILTER:--*FunctionsAreAccurateEverywhere:*HalvesRoundToNearestEven:*BesideHalves}
"$(dirname "$0")/unpack_packages.sh" amd64 "$work/guest" linux-image-cloud-amd64 busybox-static

root=$work/root disc=$work/disc
rm -rf "$root" "$disc" "$work/output.txt"
mkdir -p "$root"/{dev,proc,tmp,tests,lib64} "$disc"
cp "$work/guest/bin/busybox" "$root"
cp "$@" "$root/tests"
ldd "$@" | grep -oE '/\S+ \(' | cut -d' ' -f1 | sort -u | xargs cp -L -t "$root/lib64"
cat >"$root/init" <<END
#!/busybox sh
/busybox mount -t proc proc /proc
export LD_LIBRARY_PATH=/lib64 GTEST_COLOR=no OMP_NUM_THREADS=2
export GTEST_FILTER='$filter' TAPER_SIMD='${TAPER_SIMD:-}'
verdict=passed
/busybox grep -q avx512vl /proc/cpuinfo || verdict=failed
for program in /tests/*; do \$program || verdict=failed; done
echo "AVX-512: \$verdict"
/busybox poweroff -f
END
chmod +x "$root/init"

(cd "$root" && find . | cpio --quiet -o -H newc) >"$disc/initrd"
cp "$work"/guest/boot/vmlinuz-* "$disc/linux"
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$disc"
# Linux turns AVX off if it sees the sizes that Bochs 2.7 reports for compacted register state.
echo "default linux initrd=initrd console=ttyS0,115200 quiet panic=-1 mitigations=off" \
  "cryptomgr.notests clearcpuid=xsaves,xsavec,pku,fsrm" >"$disc/isolinux.cfg"
xorriso -report_about SORRY -as mkisofs -o "$work/disc.iso" -b isolinux.bin -no-emul-boot \
  -boot-load-size 4 -boot-info-table "$disc" 2>/dev/null

cd "$work"
cat >bochsrc <<END
cpu: model=corei7_skylake_x, ips=200000000, reset_on_triple_fault=0
megs: 1024
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=output.txt
display_library: term
sound: driver=dummy
speaker: enabled=0
log: bochs.log
panic: action=fatal
END
# Debian's Bochs starts in its debugger, and ends with an error when the guest powers off.
echo continue >debugger
TERM=vt100 timeout -s KILL 3600 bochs -q -f bochsrc -rc debugger </dev/null >screen.txt 2>&1 &
trap 'kill -KILL -- -$! 2>/dev/null || true' EXIT
tail --pid=$! -n +1 -F output.txt 2>/dev/null || true # It fails if it starts before the file exists.
grep -q 'AVX-512: passed' output.txt

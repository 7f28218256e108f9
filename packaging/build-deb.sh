#!/bin/sh
# Builds dist/inferd_VERSION_ARCH.deb: inferd and every Python package it needs, for this Debian's own Python.
set -eu
umask 022
cd "$(dirname "$0")/.."
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
home=/usr/lib/inferd
python=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_python_version())')

"/usr/bin/python$python" -m venv "$root$home"
"$root$home/bin/pip" --quiet --disable-pip-version-check install --use-pep517 --no-compile \
    '.[broker,frigate,http,journal,onnx,video]'
version=$("$root$home/bin/python" -B -c 'import inferd; print(inferd.__version__)')
# The scripts name the folder they were built in, and direct_url.json the checkout.
find "$root$home/bin" -type f -delete
rm -r "$root$home"/lib/python*/site-packages/pip*
find "$root$home" -name direct_url.json -delete
sed -i '/^command/d' "$root$home/pyvenv.cfg"
# The service cannot write here, and would compile every module at every start.
/usr/bin/python3 -m compileall -qq -f -j0 --invalidation-mode unchecked-hash -s "$root" -p / "$root$home/lib"

install -d "$root/usr/bin" "$root/usr/share/doc/inferd" "$root/etc/inferd/models" "$root/DEBIAN"
install -d -m 700 "$root/etc/inferd/secrets"
printf '#!%s/bin/python -I\nimport sys\n\nfrom inferd.cli import main\n\nsys.exit(main())\n' "$home" >"$root/usr/bin/inferd"
chmod 755 "$root/usr/bin/inferd"
install -D -m 644 packaging/debian/inferd.yaml "$root/etc/inferd/inferd.yaml"
install -D -m 644 systemd/inferd.service "$root/lib/systemd/system/inferd.service"
install -D -m 644 systemd/60-inferd.rules "$root/lib/udev/rules.d/60-inferd.rules"
install -D -m 644 systemd/inferd.sysusers "$root/usr/lib/sysusers.d/inferd.conf"
maintainer="${DEBFULLNAME:-The inferd maintainers} <${DEBEMAIL:-maintainers@inferd.invalid}>"
"$root$home/bin/python" -IB packaging/documents.py copyright >"$root/usr/share/doc/inferd/copyright"
"$root$home/bin/python" -IB packaging/documents.py changelog "$maintainer" "$(date -Ru)" >"$root/usr/share/doc/inferd/changelog"
gzip -9n "$root/usr/share/doc/inferd/changelog"
cp -r --no-preserve=mode README.md CHANGELOG.md docs config "$root/usr/share/doc/inferd/"
ln -s reference/manifest.md "$root/usr/share/doc/inferd/docs/manifest.md" # the conffile names this, and must not change

architecture=$(dpkg --print-architecture)
sed -e "s/@VERSION@/$version/" -e "s/@ARCHITECTURE@/$architecture/" -e "s/@SIZE@/$(du -sk "$root" | cut -f1)/" \
    -e "s/@PYTHON@/$python/" packaging/debian/control >"$root/DEBIAN/control"
printf 'Maintainer: %s\n' "$maintainer" >>"$root/DEBIAN/control"
echo /etc/inferd/inferd.yaml >"$root/DEBIAN/conffiles"
install -m 755 packaging/debian/postinst packaging/debian/prerm packaging/debian/postrm "$root/DEBIAN/"
mkdir -p dist
dpkg-deb --root-owner-group -Zzstd -z6 --build "$root" "dist/inferd_${version}_$architecture.deb"

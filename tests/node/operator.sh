# What an operator does with the package. under_systemd.py runs it inside the container.
trap '[ $? = 0 ] || journalctl -u inferd --no-pager' EXIT
eventually() {
    set +x
    for _ in $(seq 900); do
        if "$@"; then set -x && return; fi
        sleep 0.1
    done
    return 1
}
show() { systemctl show inferd --value -p "$1"; }
says() { show StatusText | grep -q "$1"; }
answers() {
    mosquitto_rr -h 127.0.0.1 -u porch -P s3cret -W 5 -t inferd/nodes/porch/infer/add -e replies/1 -m '[[0,0,0,0]]' |
        grep -q "\"data\":\[$1"
}
restarted() { [ "$(show NRestarts)" = 1 ]; }

: Installed, it runs with no broker.
systemctl stop mosquitto
dpkg -i /trial/inferd.deb
[ "$(show ActiveState)" = active ]
[ "$(ps -o user= -p "$(show MainPID)")" = inferd ]
eventually says 'no connection to the broker'

: Configured, it logs in with a credential and answers.
mosquitto_passwd -b -c /etc/mosquitto/users porch s3cret
cp /usr/share/doc/inferd/config/mosquitto/conf.d/inferd.conf /etc/mosquitto/conf.d/
printf 'listener 1883 127.0.0.1\npassword_file /etc/mosquitto/users\n' >/etc/mosquitto/conf.d/login.conf
systemctl start mosquitto
echo s3cret >/etc/inferd/secrets/mqtt
cp /trial/*.tflite /etc/inferd/models/
cat >/etc/inferd/inferd.yaml <<'END'
version: 1
node: {name: porch}
mqtt: {username: porch, password_file: "${CREDENTIALS_DIRECTORY}/secret_mqtt"}
models:
  add: {file: models/add1.tflite}
END
inferd check /etc/inferd/inferd.yaml
systemctl restart inferd
eventually says 'ok: 1 of 1 models.*online'
answers 1.0

: Inside the unit, the workers still confine themselves.
filters() { sed -n 's/^Seccomp_filters:\s*//p' "/proc/$1/status"; }
[ "$(filters "$(pgrep -n -f inferd.worker)")" -gt "$(filters "$(show MainPID)")" ]
[ "$(journalctl -u inferd | grep -c 'workers can')" = 0 ]

: A reload keeps the process.
pid=$(show MainPID)
sed -i s/add1/add2/ /etc/inferd/inferd.yaml
systemctl reload inferd
eventually answers 2.0
[ "$(show MainPID)" = "$pid" ]

: A reload after a secret has changed restarts it, since systemd copies them only then.
echo new >/etc/inferd/secrets/token
systemctl reload inferd || true
renewed() { [ "$(show MainPID)" != "$pid" ] && [ "$(show ActiveState)" = active ]; }
eventually renewed
eventually answers 2.0
pid=$(show MainPID)

: The watchdog restarts a stopped daemon.
kill -STOP "$pid"
eventually restarted
eventually answers 2.0
journalctl -u inferd | grep 'Watchdog timeout'

: The journal has fields and no secret.
journalctl INFERD_NODE=porch | grep 'is ready'
[ "$(journalctl -o export | grep -c s3cret)" = 0 ]
systemd-analyze security --threshold=20 inferd >/trial/security
tail -n 1 /trial/security

: An upgrade keeps the manifest and the state.
echo kept >/var/lib/inferd/marker
dpkg-deb -R /trial/inferd.deb /root/next
sed -i 's/^Version: .*/&+1/' /root/next/DEBIAN/control
dpkg-deb -Znone -b /root/next /root/next.deb
dpkg -i /root/next.deb
eventually answers 2.0
grep kept /var/lib/inferd/marker

: A purge leaves nothing running.
dpkg --purge inferd
[ "$(pgrep -c -u inferd)" = 0 ]
[ ! -e /usr/lib/inferd ]
echo all done

#!/bin/bash
# A laptop, a head and a worker on one machine, with real sshd and Slurm. No route leads out.
#
# usage: lab.sh FOLDER PYTHON CHECKOUT    It prints `ready`, and ends with all in it when its input closes.
#
# Each host has its own network, processes, name and /tmp, and a home at a path of its own: /mnt/HOST, which is
# FOLDER/HOST. They share only /srv, which is FOLDER/srv, and the installed files.
set -eu
if [ $$ != 1 ]; then
  exec unshare --net --pid --mount --uts --fork --mount-proc --kill-child bash "$0" "$@"
fi
export LAB=$1 BIN=${2%/*} CHECKOUT=$3 PATH=/usr/sbin:/usr/bin:/sbin:/bin

mkdir -p "$LAB/srv" "$LAB/home/.ssh"
cd "$LAB"
ssh-keygen -q -t ed25519 -N '' -f home/.ssh/id_ed25519
cp home/.ssh/id_ed25519.pub home/.ssh/authorized_keys
printf 'StrictHostKeyChecking accept-new\nLogLevel ERROR\n' > home/.ssh/config
printf 'export PATH=%q OMP_NUM_THREADS=1 SLURM_CONF=/srv/slurm.conf RAY_worker_niceness=0 RAY_USAGE_STATS_ENABLED=0 \
  RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 AWS_EC2_METADATA_DISABLED=true MLFLOW_DISABLE_TELEMETRY=true\n' \
  "$BIN:$PATH" > home/.bashrc
echo "export RAY_OVERRIDE_RESOURCES='{\"CPU\": 1}'" >> home/.bashrc  # So that a small search needs both hosts.
printf 'export PYTHONPATH=%q\n' "$CHECKOUT" >> home/.bashrc
echo 'ulimit -Sn 1024' >> home/.bashrc  # As on most machines.
echo '. ~/.bashrc' > home/.profile
echo '{}' > home/ray_bootstrap_config.yaml  # With this file, a Ray head asks no metadata address.
printf '127.0.0.1 localhost\n10.77.0.1 laptop\n10.77.0.2 head\n10.77.0.3 worker\n10.77.0.4 absent\n' > hosts
: > resolv.conf
for file in hosts resolv.conf; do mount --bind $file /etc/$file; done
cat > srv/slurm.conf <<END
ClusterName=lab
SlurmctldHost=laptop
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
AuthInfo=cred_expire=30
MessageTimeout=60
GresTypes=gpu
NodeName=head,worker CPUs=1 RealMemory=16000 Gres=gpu:1
PartitionName=lab Nodes=ALL Default=YES
END
echo 'Name=gpu File=/dev/zero' > srv/gres.conf  # Slurm hands it out as a GPU, and Ray finds none.
ip link add lan type bridge
ip addr add 10.77.0.1/24 dev lan
ip link set lan up

become() {
  hostname "$1"
  ip link set lo up
  cp -a home "$1"
  sed "s#^\(root:[^:]*:0:0:[^:]*\):.*#\1:/mnt/$1:/bin/bash#" /etc/passwd > "$1-passwd"
  mount --bind "$1-passwd" /etc/passwd
  # The checkout and its environment stay in sight even if they lie in a folder that is covered here.
  exec {checkout}< "$CHECKOUT" {environment}< "${BIN%/*}"
  for folder in /tmp /run /dev/shm /mnt; do mount -t tmpfs tmpfs $folder; done
  mount --bind srv /srv
  uncover $checkout "$CHECKOUT"
  uncover $environment "${BIN%/*}"
  mkdir "/mnt/$1" /run/sshd /run/slurm
  mount --bind "$1" "/mnt/$1"
}
uncover() { [ -e "$2" ] || { mkdir -p "$2" && mount --no-canonicalize --rbind "/proc/self/fd/$1" "$2"; }; }
serve() {
  become "$1"
  touch "$1-ready"
  until ip addr add "$2/24" dev eth0 2> /dev/null; do sleep 0.1; done
  ip link set eth0 up
  /usr/sbin/sshd -D -f /dev/null -h "/mnt/$1/.ssh/id_ed25519" -o UsePAM=yes -o StrictModes=no \
    -o PasswordAuthentication=no &
  wait
}
export -f become uncover serve

number=2
for host in head worker; do
  unshare --net --pid --mount --uts --fork --mount-proc --kill-child bash -ec "serve $host 10.77.0.$number" &
  until [ -e $host-ready ]; do kill -0 $! && sleep 0.1 || exit; done
  ip link add to-$host master lan up type veth peer name eth0 netns $!
  number=$((number + 1))
done
become laptop
export HOME=/mnt/laptop
. ~/.profile

patiently() { for _ in $(seq 240); do "$@" 2> /dev/null && return; sleep 0.5; done; "$@"; }
nodes_are_idle() { [ "$(sinfo -h -t idle -o %D)" = 2 ]; }
slurmctld
for host in head worker; do
  patiently ssh -n $host true
  ssh -n $host slurmd
done
patiently nodes_are_idle
echo ready
cat > /dev/null

#!/bin/sh
# Puts the guest to work before farfleet first sees it. The argument is grant_devices.py, in base64.
set -eu
mkdir -p /root/evidence
cd /root/evidence

# The service to pause. It notes the MIG devices that there are whenever it starts or stops.
cat > /etc/systemd/system/monitor.service <<'UNIT'
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -c 'echo "start $(nvidia-smi -L | grep -c MIG-)" >> /root/evidence/monitor'
ExecStop=sh -c 'echo "stop $(nvidia-smi -L | grep -c MIG-)" >> /root/evidence/monitor'
UNIT
# It knows nothing of farfleet, starts as early as it may, and notes what it finds.
cat > /etc/systemd/system/kubelet.service <<'UNIT'
[Service]
Type=oneshot
ExecStart=sh -c 'cat /sys/fs/cgroup/farfleet_*/cpuset.cpus.partition /run/cdi/*; nvidia-smi -L'
StandardOutput=truncate:/root/evidence/kubelet
UNIT
ln -s ../kubelet.service /etc/systemd/system/multi-user.target.wants/
systemctl start monitor

# A job whose GPU was granted as NVIDIA's hook does it.
job=$(docker run --detach --stop-signal KILL --name job busybox sh -c 'mknod /dev/nvidiactl c 195 255; exec sleep 86400')
echo "$1" | base64 --decode | python3 - "/sys/fs/cgroup/system.slice/docker-$job.scope"
docker inspect --format '{{.State.Pid}}' job > job

cp --archive /etc etc

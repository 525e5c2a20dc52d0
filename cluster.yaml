# A Ray cluster on AWS for `raysearch submit SPEC --cluster cluster.yaml`. See docs/clusters.md.
# Set the region and the instance profiles. `submit` installs raysearch and its libraries on the nodes.
cluster_name: raysearch     # each run gets a cluster of its own, whose name begins with this
auth_mode: token            # the launcher sends ~/.ray/auth_token to the nodes, and makes one if there is none
max_workers: 8
upscaling_speed: 8.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

# `dollars-per-hour` is only for the ceiling that `submit` prints. These figures are examples, and have
# not been checked with AWS: put in the on-demand prices of your region. Spot machines cost less.
head_node_type: head
available_node_types:
  head:
    max_workers: 0
    resources: {CPU: 0}     # it runs the driver and no trial
    labels: {dollars-per-hour: "0.192"}
    node_config:
      InstanceType: m6i.xlarge
      # PyPI's torch needs NVIDIA driver 580 or later, and Ray's default image is far older.
      # EC2 looks this name up at each launch: it is AWS's newest Deep Learning Base image for the region.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      # Its role needs the policy in docs/clusters.md.
      IamInstanceProfile: {Name: raysearch-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    labels: {dollars-per-hour: "1.212"}
    node_config: &worker
      InstanceType: g5.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      # Its role needs no rights, unless the data or the results are on S3.
      IamInstanceProfile: {Name: raysearch-worker}
      BlockDeviceMappings: *disk
  gpu8:                     # started only for a trial that the smaller type cannot hold
    min_workers: 0
    max_workers: 2
    resources: {CPU: 192, GPU: 8}
    labels: {dollars-per-hour: "16.288"}
    node_config:
      <<: *worker
      InstanceType: g5.48xlarge

# These must leave your machine's version of Python on the PATH, as `python`. `submit` gives it to them in
# RAYSEARCH_PYTHON. They run again when a head is restarted.
setup_commands:
  - '[ -d ~/venv ] || (pip3 install --user uv && python3 -m uv venv --seed --python $RAYSEARCH_PYTHON ~/venv)'
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats

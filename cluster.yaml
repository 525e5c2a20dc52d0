# A Ray cluster on AWS for `raysearch submit --cluster cluster.yaml`. See docs/clusters.md.
# Set the region and the instance profile below, run `make wheel`, and launch from the root of your checkout.
cluster_name: raysearch
auth_mode: token            # `ray up` sends ~/.ray/auth_token to the nodes, and makes one if there is none
max_workers: 8
upscaling_speed: 8.0
idle_timeout_minutes: 5     # workers only: the head runs until `ray down cluster.yaml`

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# The image brings Python and CUDA. Its Ray version must be the one that `pip show ray` gives on your machine.
docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: raysearch
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    max_workers: 0
    resources: {CPU: 0}     # it runs the driver and no trial
    node_config:
      InstanceType: m6i.xlarge
      # The torch below needs NVIDIA driver 580 or later, and Ray's default image is far older.
      # EC2 looks this name up at each launch: it is AWS's newest Deep Learning Base image for the region.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      # Its role needs the results bucket, and the rights to launch workers and pass them their role.
      IamInstanceProfile: {Name: raysearch-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config: &worker
      InstanceType: g5.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      # Its role needs the results bucket. Without a profile, Ray gives workers no access to S3.
      IamInstanceProfile: {Name: raysearch-worker}
      BlockDeviceMappings: *disk
  gpu8:                     # for `train.devices: 8`; with `resources.cpu: 24`, only these fit
    min_workers: 0
    max_workers: 2
    resources: {CPU: 192, GPU: 8}
    node_config:
      <<: *worker
      InstanceType: g5.48xlarge

file_mounts:
  ~/raysearch-wheel: dist   # `ray up` reads all that is mounted, so not the checkout with its .venv

# These replace Ray's defaults, which would install a nightly Ray.
setup_commands:
  - >-
    pip install "ray[tune,default]==2.61.0" torch==2.14.1 torchvision==0.29.1 optuna==5.1.0
    pyarrow==27.0.0 ~/raysearch-wheel/*.whl
  - pip install --force-reinstall --no-deps ~/raysearch-wheel/*.whl   # an edit keeps the version number
head_setup_commands:
  - pip install boto3
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats

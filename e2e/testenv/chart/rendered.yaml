# Generated from deploy/chart by make generate. DO NOT EDIT.
balanced:
- autoscalerFlags:
  - --namespace=kube-system
  - --cloud-provider=externalgrpc
  - --cloud-config=/var/run/nodeweir/cloud-config.yaml
  - --expander=grpc,least-waste
  - --grpc-expander-url=unix:///var/run/nodeweir/expander.sock
  - --grpc-expander-cert=/var/run/nodeweir/ca.crt
  - --node-info-cache-expire-time=1m
  - --bypassed-scheduler-names=default-scheduler
  - --frequent-loops-enabled=true
  - --kube-client-qps=50
  - --kube-client-burst=100
  - --enforce-node-group-min-size=true
  - --balance-similar-node-groups=true
  - --balancing-ignore-label=alpha.eksctl.io/instance-id
  - --balancing-ignore-label=alpha.eksctl.io/nodegroup-name
  - --balancing-ignore-label=eks.amazonaws.com/nodegroup
  - --balancing-ignore-label=k8s.amazonaws.com/eniConfig
  - --balancing-ignore-label=lifecycle
  - --balancing-ignore-label=topology.ebs.csi.aws.com/zone
  - --balancing-ignore-label=topology.k8s.aws/zone-id
  - --balancing-ignore-label=topology.gke.io/zone
  kubernetes:
  - "1.32"
  - "1.33"
  - "1.34"
  - "1.35"
  - "1.36"
  nodeweirConfig: |
    apiVersion: nodeweir/v1
    clouds: []
    guard:
      mode: enforce
      prefer: cheapest
    pools: []
  nodeweirFlags:
  - --config=/etc/nodeweir/config.yaml
  - --namespace=kube-system
  - --log-level=info
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled
  - --node-group-auto-discovery=mig:namePrefix=workers,min=0,max=10
- autoscalerFlags:
  - --namespace=kube-system
  - --cloud-provider=externalgrpc
  - --cloud-config=/var/run/nodeweir/cloud-config.yaml
  - --expander=grpc,least-waste
  - --grpc-expander-url=unix:///var/run/nodeweir/expander.sock
  - --grpc-expander-cert=/var/run/nodeweir/ca.crt
  - --node-info-cache-expire-time=1m
  - --enable-csi-node-aware-scheduling=false
  - --feature-gates=VolumeLimitScaling=false
  - --bypassed-scheduler-names=default-scheduler
  - --frequent-loops-enabled=true
  - --kube-client-qps=50
  - --kube-client-burst=100
  - --enforce-node-group-min-size=true
  - --balance-similar-node-groups=true
  - --balancing-ignore-label=alpha.eksctl.io/instance-id
  - --balancing-ignore-label=alpha.eksctl.io/nodegroup-name
  - --balancing-ignore-label=eks.amazonaws.com/nodegroup
  - --balancing-ignore-label=k8s.amazonaws.com/eniConfig
  - --balancing-ignore-label=lifecycle
  - --balancing-ignore-label=topology.ebs.csi.aws.com/zone
  - --balancing-ignore-label=topology.k8s.aws/zone-id
  - --balancing-ignore-label=topology.gke.io/zone
  kubernetes:
  - "1.37"
  nodeweirConfig: |
    apiVersion: nodeweir/v1
    clouds: []
    guard:
      mode: enforce
      prefer: cheapest
    pools: []
  nodeweirFlags:
  - --config=/etc/nodeweir/config.yaml
  - --namespace=kube-system
  - --log-level=info
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled
  - --node-group-auto-discovery=mig:namePrefix=workers,min=0,max=10
defaults:
- autoscalerFlags:
  - --namespace=kube-system
  - --cloud-provider=externalgrpc
  - --cloud-config=/var/run/nodeweir/cloud-config.yaml
  - --expander=grpc,least-waste
  - --grpc-expander-url=unix:///var/run/nodeweir/expander.sock
  - --grpc-expander-cert=/var/run/nodeweir/ca.crt
  - --node-info-cache-expire-time=1m
  - --bypassed-scheduler-names=default-scheduler
  - --frequent-loops-enabled=true
  - --kube-client-qps=50
  - --kube-client-burst=100
  - --enforce-node-group-min-size=true
  kubernetes:
  - "1.32"
  - "1.33"
  - "1.34"
  - "1.35"
  - "1.36"
  nodeweirConfig: |
    apiVersion: nodeweir/v1
    clouds: []
    guard:
      mode: enforce
      prefer: cheapest
    pools: []
  nodeweirFlags:
  - --config=/etc/nodeweir/config.yaml
  - --namespace=kube-system
  - --log-level=info
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled
- autoscalerFlags:
  - --namespace=kube-system
  - --cloud-provider=externalgrpc
  - --cloud-config=/var/run/nodeweir/cloud-config.yaml
  - --expander=grpc,least-waste
  - --grpc-expander-url=unix:///var/run/nodeweir/expander.sock
  - --grpc-expander-cert=/var/run/nodeweir/ca.crt
  - --node-info-cache-expire-time=1m
  - --enable-csi-node-aware-scheduling=false
  - --feature-gates=VolumeLimitScaling=false
  - --bypassed-scheduler-names=default-scheduler
  - --frequent-loops-enabled=true
  - --kube-client-qps=50
  - --kube-client-burst=100
  - --enforce-node-group-min-size=true
  kubernetes:
  - "1.37"
  nodeweirConfig: |
    apiVersion: nodeweir/v1
    clouds: []
    guard:
      mode: enforce
      prefer: cheapest
    pools: []
  nodeweirFlags:
  - --config=/etc/nodeweir/config.yaml
  - --namespace=kube-system
  - --log-level=info
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled
observing:
- autoscalerFlags:
  - --namespace=kube-system
  - --cloud-provider=aws
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled
  - --expander=grpc,random
  - --grpc-expander-url=unix:///var/run/nodeweir/expander.sock
  - --grpc-expander-cert=/var/run/nodeweir/ca.crt
  kubernetes:
  - "1.32"
  nodeweirConfig: |
    apiVersion: nodeweir/v1
    clouds: []
    guard:
      mode: observe
    pools: []
  nodeweirFlags:
  - --config=/etc/nodeweir/config.yaml
  - --namespace=kube-system
  - --log-level=info
  - --expander-only
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled
- autoscalerFlags:
  - --namespace=kube-system
  - --cloud-provider=aws
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled
  - --expander=grpc,least-waste
  - --grpc-expander-url=unix:///var/run/nodeweir/expander.sock
  - --grpc-expander-cert=/var/run/nodeweir/ca.crt
  kubernetes:
  - "1.33"
  - "1.34"
  - "1.35"
  - "1.36"
  - "1.37"
  nodeweirConfig: |
    apiVersion: nodeweir/v1
    clouds: []
    guard:
      mode: observe
    pools: []
  nodeweirFlags:
  - --config=/etc/nodeweir/config.yaml
  - --namespace=kube-system
  - --log-level=info
  - --expander-only
  - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled

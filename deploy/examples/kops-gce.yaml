# A kOps cluster named prod.k8s.local on GCE. Turn off kOps' own autoscaler first
# (spec.clusterAutoscaler.enabled: false).
#   helm install nodeweir deploy/chart -n kube-system -f kops-gce.yaml --set image.repository=REGISTRY/nodeweir

# kOps makes one managed instance group for each zone of an instance group. Find their
# names with: gcloud compute instance-groups managed list
poolFlags:
  - --nodes=1:10:https://www.googleapis.com/compute/v1/projects/acme/zones/us-central1-a/instanceGroups/a-nodes-prod-k8s-local
  - --nodes=1:10:https://www.googleapis.com/compute/v1/projects/acme/zones/us-central1-b/instanceGroups/b-nodes-prod-k8s-local

# Uncomment this to move pods to fewer or cheaper nodes. nodeweir savings shows what it would save.
# config:
#   pools: [{match: "*", consolidateAfter: 10m}]

autoscaler:
  balanceSimilarNodeGroups: true

# The pod uses the service account of a control-plane VM, which needs the role in
# deploy/iam/gce-role.yaml. To run elsewhere, set googleWorkloadIdentity instead.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}

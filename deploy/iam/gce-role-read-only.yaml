# gcloud iam roles create nodeweirReadOnly --project=PROJECT --file=gce-role-read-only.yaml
# List prices need no permission, only the API: gcloud services enable cloudbilling.googleapis.com --project=PROJECT
title: nodeweir, read-only
description: Reads managed instance groups, for --expander-only and for previewing a config.
stage: GA
includedPermissions:
  - compute.autoscalers.get # only for groups that have a GCE autoscaler attached
  - compute.instanceGroupManagers.get
  - compute.instanceGroupManagers.list
  - compute.instanceTemplates.get
  - compute.machineTypes.get

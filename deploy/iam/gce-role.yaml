# gcloud iam roles create nodeweir --project=PROJECT --file=gce-role.yaml
# List prices need no permission, only the API: gcloud services enable cloudbilling.googleapis.com --project=PROJECT
title: nodeweir
description: Reads managed instance groups, and adds and removes their instances.
stage: GA
includedPermissions:
  - compute.autoscalers.get # only for groups that have a GCE autoscaler attached
  - compute.instanceGroupManagers.get
  - compute.instanceGroupManagers.list
  - compute.instanceGroupManagers.update
  - compute.instanceTemplates.get
  - compute.machineTypes.get
  - compute.regionOperations.get # only for regional groups
  - compute.zoneOperations.get # only for zonal groups

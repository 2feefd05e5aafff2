apiVersion: v2
name: nodeweir
description: Cluster Autoscaler with nodeweir as its cloud provider, and a guard that stops scale-ups which no pod needs.
type: application
version: 0.1.0
appVersion: 0.1.0
# Autoscalers before 1.32 ignore a veto.
kubeVersion: ">=1.32.0-0"
keywords: [cluster-autoscaler, autoscaling, aws, gce]

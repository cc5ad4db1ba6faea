apiVersion: v2
name: leasebox
description: A hardened, throwaway Pod for each run of an AI agent, for as long as the run holds a lease
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [sandbox, agents]

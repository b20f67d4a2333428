/** What kubelet 1.34 accepts, and GKE's, to tell a setting that Caulk does not act on from a misspelt one. */

export function words(text: string): ReadonlySet<string> {
  return new Set(text.trim().split(/\s+/));
}

export const KUBELET_BOOLEAN_FLAGS = words(`
  anonymous-auth authentication-token-webhook cgroups-per-qos contention-profiling cpu-cfs-quota
  enable-controller-attach-detach enable-debugging-handlers enable-server
  exit-on-lock-contention experimental-allocatable-ignore-eviction fail-cgroupv1 fail-swap-on
  kernel-memcg-notification local-storage-capacity-isolation log-json-split-stream
  log-text-split-stream make-iptables-util-chains protect-kernel-defaults register-node
  register-schedulable rotate-certificates rotate-server-certificates runonce seccomp-default
  serialize-image-pulls version
  enable-load-reader log-cadvisor-usage storage-driver-secure
`);

export const KUBELET_VALUE_FLAGS = words(`
  address allowed-unsafe-sysctls authentication-token-webhook-cache-ttl authorization-mode
  authorization-webhook-cache-authorized-ttl authorization-webhook-cache-unauthorized-ttl
  bootstrap-kubeconfig cert-dir cgroup-driver cgroup-root client-ca-file cloud-config
  cloud-provider cluster-dns cluster-domain config config-dir container-log-max-files
  container-log-max-size container-runtime container-runtime-endpoint containerd
  containerd-namespace cpu-cfs-quota-period cpu-manager-policy cpu-manager-policy-options
  cpu-manager-reconcile-period enforce-node-allocatable event-burst event-qps eviction-hard
  eviction-max-pod-grace-period eviction-minimum-reclaim eviction-pressure-transition-period
  eviction-soft eviction-soft-grace-period experimental-mounter-path feature-gates
  file-check-frequency hairpin-mode healthz-bind-address healthz-port hostname-override
  housekeeping-interval http-check-frequency image-credential-provider-bin-dir
  image-credential-provider-config image-gc-high-threshold image-gc-low-threshold
  image-service-endpoint kube-api-burst kube-api-content-type kube-api-qps kube-reserved
  kube-reserved-cgroup kubeconfig kubelet-cgroups lock-file log-flush-frequency
  log-json-info-buffer-size log-text-info-buffer-size logging-format manifest-url
  manifest-url-header max-open-files max-pods maximum-dead-containers
  maximum-dead-containers-per-container memory-manager-policy minimum-container-ttl-duration
  minimum-image-ttl-duration node-ip node-labels node-status-max-images
  node-status-update-frequency oom-score-adj pod-cidr pod-infra-container-image
  pod-manifest-path pod-max-pids pods-per-core port provider-id qos-reserved read-only-port
  register-with-taints registry-burst registry-qps reserved-cpus reserved-memory resolv-conf
  root-dir runtime-cgroups runtime-request-timeout streaming-connection-idle-timeout
  sync-frequency system-cgroups system-reserved system-reserved-cgroup tls-cert-file
  tls-cipher-suites tls-min-version tls-private-key-file topology-manager-policy
  topology-manager-policy-options topology-manager-scope v vmodule volume-plugin-dir
  volume-stats-agg-period
  application-metrics-count-limit boot-id-file container-hints event-storage-age-limit
  event-storage-event-limit global-housekeeping-interval machine-id-file
  storage-driver-buffer-duration storage-driver-db storage-driver-host storage-driver-password
  storage-driver-table storage-driver-user
`);

export const KUBELET_FIELDS = words(`
  address allowedUnsafeSysctls authentication.anonymous.enabled authentication.webhook.cacheTTL
  authentication.webhook.enabled authentication.x509.clientCAFile authorization.mode
  authorization.webhook.cacheAuthorizedTTL authorization.webhook.cacheUnauthorizedTTL
  cgroupDriver cgroupRoot cgroupsPerQOS clusterDNS clusterDomain
  configMapAndSecretChangeDetectionStrategy containerLogMaxFiles containerLogMaxSize
  containerLogMaxWorkers containerLogMonitorInterval containerRuntimeEndpoint contentType
  cpuCFSQuota cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerPolicyOptions
  cpuManagerReconcilePeriod crashLoopBackOff.maxContainerRestartPeriod enableContentionProfiling
  enableControllerAttachDetach enableDebugFlagsHandler enableDebuggingHandlers
  enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery
  enforceNodeAllocatable eventBurst eventRecordQPS evictionHard evictionMaxPodGracePeriod
  evictionMinimumReclaim evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod
  failCgroupV1 failSwapOn featureGates fileCheckFrequency hairpinMode healthzBindAddress
  healthzPort httpCheckFrequency imageGCHighThresholdPercent imageGCLowThresholdPercent
  imageMaximumGCAge imageMinimumGCAge imagePullCredentialsVerificationPolicy imageServiceEndpoint
  iptablesDropBit iptablesMasqueradeBit kernelMemcgNotification kubeAPIBurst kubeAPIQPS
  kubeReserved kubeReservedCgroup kubeletCgroups localStorageCapacityIsolation
  logging.flushFrequency logging.format logging.options logging.verbosity logging.vmodule
  makeIPTablesUtilChains maxOpenFiles maxParallelImagePulls maxPods memoryManagerPolicy
  memorySwap.swapBehavior
  memoryThrottlingFactor mergeDefaultEvictionSettings nodeLeaseDurationSeconds nodeStatusMaxImages
  nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj podCIDR podLogsDir podPidsLimit
  podsPerCore port preloadedImagesVerificationAllowlist protectKernelDefaults providerID
  qosReserved readOnlyPort registerNode registerWithTaints registryBurst registryPullQPS
  reservedMemory reservedSystemCPUs resolvConf rotateCertificates runOnce runtimeRequestTimeout
  seccompDefault serializeImagePulls serverTLSBootstrap showHiddenMetricsForVersion
  shutdownGracePeriod shutdownGracePeriodByPodPriority shutdownGracePeriodCriticalPods
  singleProcessOOMKill staticPodPath staticPodURL staticPodURLHeader
  streamingConnectionIdleTimeout syncFrequency systemCgroups systemReserved systemReservedCgroup
  tlsCertFile tlsCipherSuites tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy
  topologyManagerPolicyOptions topologyManagerScope tracing userNamespaces.idsPerPod
  volumePluginDir volumeStatsAggPeriod
`);

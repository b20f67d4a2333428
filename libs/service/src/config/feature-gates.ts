import { nearest, POD_GATES } from '@caulk/pod-spec';
import { words } from './kubelet-names.js';

/** Caulk follows these both ways. */
const FOLLOWED = new Set([
  ...POD_GATES,
  'DisableCPUQuotaWithExclusiveCPUs',
  'ExecProbeTimeout',
  'GracefulNodeShutdown',
  'InPlacePodVerticalScaling',
  'KubeletServiceAccountTokenForCredentialProviders',
]);

const ALWAYS_ON = words(`
  ClusterTrustBundle CPUManager CPUManagerPolicyAlphaOptions CPUManagerPolicyBetaOptions
  CPUManagerPolicyOptions DisableNodeKubeProxyVersion DRAAdminAccess DRAPrioritizedList
  DynamicResourceAllocation GracefulNodeShutdownBasedOnPodPriority
  ImageMaximumGCAge KubeletCgroupDriverFromCRI KubeletCrashLoopBackOffMax
  KubeletEnsureSecretPulledImages KubeletFineGrainedAuthz KubeletPodResourcesDynamicResources
  KubeletPodResourcesGet KubeletPodResourcesListUseActivePods MemoryManager NodeSwap
  PodLifecycleSleepAction PodLifecycleSleepActionAllowZero PodObservedGenerationTracking
  PodReadyToStartContainersCondition PreventStaticPodAPIReferences ProcMountType
  RecoverVolumeExpansionFailure RecursiveReadOnlyMounts RelaxedDNSSearchValidation
  RelaxedEnvironmentVariableValidation ResourceHealthStatus RotateKubeletServerCertificate
  SidecarContainers SizeMemoryBackedVolumes SupplementalGroupsPolicy TopologyManager
  TopologyManagerPolicyAlphaOptions TopologyManagerPolicyBetaOptions TopologyManagerPolicyOptions
`);

const ALWAYS_OFF = words(`
  AllowDNSOnlyNodeCSR AllowOverwriteTerminationGracePeriodSeconds ComponentFlagz ComponentStatusz
  ContainerCheckpoint CPUCFSQuotaPeriod CSIMigrationPortworx CSIVolumeHealth DRAExtendedResource
  EventedPLEG GitRepoVolumeDriver InPlacePodVerticalScalingAllocatedStatus
  InPlacePodVerticalScalingExclusiveCPUs InPlacePodVerticalScalingExclusiveMemory
  KubeletInUserNamespace KubeletPSI KubeletRegistrationGetOnExistsOnly KubeletSeparateDiskGC
  KubeletTracing LocalStorageCapacityIsolationFSQuotaMonitoring MemoryQoS
  MutableCSINodeAllocatableCount NodeLogQuery PodAndContainerStatsFromCRI PodLogsQuerySplitStreams
  QOSReserved ReduceDefaultCrashLoopBackOffDecay ReloadKubeletServerCertificateFile
  RuntimeClassInImageCriAPI SELinuxChangePolicy SELinuxMount SELinuxMountReadWriteOncePod
  SystemdWatchdog
`);

/** For the control plane, kube-proxy or Windows. Installers give every component the same list. */
const NOT_THE_NODES = words(`
  AggregatedDiscoveryRemoveBetaType AllowInsecureKubeletCertificateSigningRequests
  AllowParsingUserUIDFromCertAuth AllowServiceLBStatusOnNonLB AllowUnsafeMalformedObjectDeletion
  AnonymousAuthConfigurableEndpoints AnyVolumeDataSource APIResponseCompression APIServerIdentity
  APIServerTracing APIServingWithRoutine AuthorizeNodeWithSelectors AuthorizeWithSelectors
  BtreeWatchCache CBORServingAndStorage ClearingNominatedNodeNameAfterBinding
  CloudControllerManagerWebhook ConcurrentWatchObjectDecode ConsistentListFromCache
  CoordinatedLeaderElection CRDValidationRatcheting CronJobsScheduledAnnotation
  CrossNamespaceVolumeDataSource CustomResourceFieldSelectors DeclarativeValidation
  DeclarativeValidationTakeover DeploymentReplicaSetTerminatingReplicas DetectCacheInconsistency
  DisableAllocatorDualWrite DRAConsumableCapacity DRADeviceBindingConditions DRADeviceTaints
  DRAPartitionableDevices DRAResourceClaimDeviceStatus DRASchedulerFilterTimeout
  ExternalServiceAccountTokenSigner HonorPVReclaimPolicy HPAConfigurableTolerance HPAScaleToZero
  InTreePluginPortworxUnregister JobBackoffLimitPerIndex JobManagedBy JobPodReplacementPolicy
  JobSuccessPolicy KMSv1 ListFromCacheSnapshot LoadBalancerIPMode LogarithmicScaleDown
  MatchLabelKeysInPodAffinity MatchLabelKeysInPodTopologySpread
  MatchLabelKeysInPodTopologySpreadSelectorMerge MaxUnavailableStatefulSet
  MultiCIDRServiceAllocator MutatingAdmissionPolicy NFTablesProxyMode
  NodeInclusionPolicyInPodTopologySpread NominatedNodeNameForExpectation OpenAPIEnums
  OrderedNamespaceDeletion PodDeletionCost PodIndexLabel PodSchedulingReadiness
  PodTopologyLabelsAdmission PortForwardWebsockets PreferSameTrafficDistribution
  ProbeHostPodSecurityStandards RelaxedServiceNameValidation RemoteRequestHeaderUID
  ResilientWatchCacheInitialization RetryGenerateName SchedulerAsyncAPICalls
  SchedulerAsyncPreemption SchedulerPopFromBackoffQ SchedulerQueueingHints SeparateCacheWatchRPC
  SeparateTaintEvictionController ServiceAccountNodeAudienceRestriction ServiceAccountTokenJTI
  ServiceAccountTokenNodeBinding ServiceAccountTokenNodeBindingValidation
  ServiceAccountTokenPodNodeInfo ServiceTrafficDistribution SizeBasedListCostEstimate
  StatefulSetAutoDeletePVC StatefulSetSemanticRevisionComparison StorageCapacityScoring
  StorageNamespaceIndex StorageVersionAPI StorageVersionHash StorageVersionMigrator
  StreamingCollectionEncodingToJSON StreamingCollectionEncodingToProtobuf
  StrictCostEnforcementForVAP StrictCostEnforcementForWebhooks StrictIPCIDRValidation
  StructuredAuthenticationConfiguration StructuredAuthenticationConfigurationEgressSelector
  StructuredAuthorizationConfiguration TokenRequestServiceAccountUIDValidation TopologyAwareHints
  TranslateStreamCloseWebsocketRequests UnauthenticatedHTTP2DOSMitigation
  UnknownVersionInteroperabilityProxy UserNamespacesPodSecurityStandards VolumeAttributesClass
  WatchCacheInitializationPostStartHook WatchFromStorageWithoutResourceVersion WatchList
  WindowsCPUAndMemoryAffinity WindowsGracefulNodeShutdown WindowsHostNetwork WinDSR WinOverlay
`);

/** A warning for each gate that asks for something other than what Caulk does. */
export function reviewFeatureGates(gates: Readonly<Record<string, boolean>>): string[] {
  const known = [...FOLLOWED, ...ALWAYS_ON, ...ALWAYS_OFF, ...NOT_THE_NODES];
  const unmet = Object.entries(gates)
    .filter(([name, on]) => (on ? ALWAYS_OFF : ALWAYS_ON).has(name))
    .map(([name, on]) => `${name}=${String(on)}`);
  const unknown = Object.keys(gates)
    .filter((name) => !known.includes(name))
    .map((name) => {
      const guess = nearest(name, known);
      return guess ? `${name} (did you mean ${guess}?)` : name;
    });
  return [
    ...(unmet.length > 0 ? [`Caulk does not act on these feature gates: ${unmet.join(', ')}`] : []),
    ...(unknown.length > 0
      ? [`these feature gates have no effect, as Caulk does not know them: ${unknown.join(', ')}`]
      : []),
  ];
}

/** The gates that are off by default, and that change what a pod gets. */
export const GATES_OFF_BY_DEFAULT = [
  'ClusterTrustBundle',
  'ClusterTrustBundleProjection',
  'ContainerRestartRules',
  'ContainerStopSignals',
  'EnvFiles',
  'HostnameOverride',
  'PodCertificateRequest',
];

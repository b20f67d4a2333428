export { CONTROL_PLANE_PROGRAMS, ControlPlane, startControlPlane } from './control-plane.js';
export { addNetwork, type LabNetwork } from './network.js';
export { type ClusterNode, clusterKubeletConfig, joinNode, type JoinOptions } from './node.js';
export { ApiProxy, startApiProxy } from './proxy.js';
export {
  controlPlaneImages,
  ETCD_TAG,
  KUBEADM_REPOSITORY,
  KUBEADM_VERSION,
  kubeProxyImage,
} from './images.js';
export { GATES_OFF_BY_DEFAULT } from './gates.js';

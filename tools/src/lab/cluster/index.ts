export { CONTROL_PLANE_PROGRAMS, ControlPlane, startControlPlane } from './control-plane.js';
export { addNetwork } from './network.js';
export { clusterKubeletConfig, joinNode } from './node.js';
export { startApiProxy } from './proxy.js';
export {
  controlPlaneImages,
  ETCD_TAG,
  KUBEADM_REPOSITORY,
  KUBEADM_VERSION,
  kubeProxyImage,
} from './images.js';
export { GATES_OFF_BY_DEFAULT } from './gates.js';

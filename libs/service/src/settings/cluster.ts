import { optionalSetting } from '../config/setting.js';
import { path } from '../config/value-types.js';

export const CLUSTER_SETTINGS = {
  kubeconfig: optionalSetting({
    about: 'Join the cluster that this kubeconfig names',
    type: path,
    flag: 'kubeconfig',
  }),
};

export { type ClientOptions, KubeClient } from './client.js';
export { ApiError, hasCode } from './errors.js';
export { type Access, readKubeconfig } from './kubeconfig.js';
export { type ApiObject, apiPath, microTime, type ObjectMeta } from './objects.js';
export { fieldIs, listAndWatch } from './watch.js';

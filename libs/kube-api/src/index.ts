export { type CallOptions, type ClientOptions, KubeClient, type RequestOutcome } from './client.js';
export { ApiError, hasCode } from './errors.js';
export { type Access, readKubeconfig } from './kubeconfig.js';
export { type ApiObject, apiPath, apiTime, microTime, type ObjectMeta } from './objects.js';
export { fieldIs, listAndWatch, type WatchOptions } from './watch.js';

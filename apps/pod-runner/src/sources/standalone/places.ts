/** In pod-runner's state directory. It is there only while the node has more than Pods. */
export const STATE_FILE = 'objects.json';
/** In the root directory. A claim's data is in `NAMESPACE/NAME` under it. */
export const CLAIMS_DIRECTORY = 'volumes';

import type { IncomingMessage } from 'node:http';
import type { Config } from '@caulk/service';
import { HttpError } from './errors.js';
import { requestPath, styleOf } from './route.js';

export function whyNoWrites({ staticPodPath: directory, kubeconfig }: Config): string {
  const mend = directory
    ? `add, change or remove a manifest in ${directory}${kubeconfig === undefined ? ', or use `caulk restart`' : ''}`
    : 'start the agent with --pod-manifest-path, and put a manifest in that directory';
  return `this is a node, not an API server, and takes no writes: ${mend}`;
}

/** `isServed` says whether the path takes another method. */
export function noRoute(request: IncomingMessage, config: Config, isServed: boolean): HttpError {
  const { method = '', socket } = request;
  const path = requestPath(request);
  if (styleOf(path) === 'api' && method !== 'GET') return new HttpError(405, whyNoWrites(config));
  if (isServed) return new HttpError(405, `${path} does not take ${method}`);
  return new HttpError(
    404,
    `this ${'encrypted' in socket ? 'node' : 'read-only port'} does not serve ${path}`,
  );
}

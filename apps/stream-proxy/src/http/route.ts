import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Upgrade } from '@caulk/kube-streams';
import type { Scope } from '@caulk/scope';
import type { User } from '../access/gate.js';
import { HttpError } from './errors.js';

/** The kubelet's routes answer errors in plain text, and the API server's with a Status. */
export type Style = 'kubelet' | 'api';

export interface Call {
  /** Lasts until the handler returns. For a plain request it aborts when the client leaves. */
  scope: Scope;
  style: Style;
  request: IncomingMessage;
  user: User;
  parameters: Partial<Record<string, string>>;
  query: URLSearchParams;
}

export type PlainCall = Call & { response: ServerResponse };
export type UpgradeCall = Call & { upgrade: Upgrade };

export type Route = {
  methods: readonly string[];
  /** `:name` is a parameter, and a last `*` is the parameter `rest`. One route may have several paths. */
  paths: readonly string[];
  /** The verb that it needs, if not the method's. */
  verb?: string;
  /** The subresources of `nodes` that grant it, tried in order. `proxy` if absent. */
  subresources?: readonly string[];
  /** Off when `enableDebuggingHandlers` is. */
  debugging?: boolean;
  /** Also served on the read-only port, to anyone. */
  readOnly?: boolean;
} & (
  | { answer: (call: PlainCall) => Promise<void> | void }
  | { stream: (call: UpgradeCall) => Promise<void> }
);

export type PlainRoute = Extract<Route, { answer: unknown }>;

export interface Match<Found extends Route> {
  route: Found;
  parameters: Call['parameters'];
}

export const POD_PATH = '/api/v1/namespaces/:namespace/pods/:pod';
/** Whoever may list the pods may learn that there are pods. */
export const POD_READERS = ['pods', 'proxy'];

const VERBS: Partial<Record<string, string>> = {
  GET: 'get',
  HEAD: 'get',
  POST: 'create',
  PUT: 'update',
  PATCH: 'patch',
  DELETE: 'delete',
};

export function requestPath({ url = '' }: IncomingMessage): string {
  return url.split('?', 1)[0] ?? '';
}

export function styleOf(path: string): Style {
  return /^\/(apis?|openapi|version)(\/|$)/.test(path) ? 'api' : 'kubelet';
}

export function verbOf(method: string, route: Route | undefined): string {
  return route?.verb ?? VERBS[method] ?? method.toLowerCase();
}

/** The routes with this path, whatever their method. */
export function matchPath<Found extends Route>(
  routes: readonly Found[],
  path: string,
): Match<Found>[] {
  const segments = path.replace(/(?<=.)\/$/, '').split('/');
  const matches: Match<Found>[] = [];
  for (const route of routes) {
    for (const pattern of route.paths) {
      // Nearly all patterns fail here, before they are split.
      if (!path.startsWith(fixedStartOf(pattern))) continue;
      const parameters = parametersOf(pattern, segments);
      if (parameters) matches.push({ route, parameters });
    }
  }
  return matches;
}

/** Up to the slash before its first parameter. */
function fixedStartOf(pattern: string): string {
  const end = pattern.search(/\/[:*]/);
  return end < 0 ? pattern : pattern.slice(0, end);
}

/** Undefined if the path does not fit. */
function parametersOf(pattern: string, segments: string[]): Call['parameters'] | undefined {
  const parts = pattern.split('/');
  const isOpen = parts.at(-1) === '*';
  if (isOpen) parts.pop();
  const fits = (part: string, index: number): boolean =>
    part.startsWith(':') ? Boolean(segments[index]) : part === segments[index];
  if ((!isOpen && parts.length !== segments.length) || !parts.every(fits)) return undefined;
  const parameters: Call['parameters'] = {};
  parts.forEach((part, index) => {
    if (part.startsWith(':')) parameters[part.slice(1)] = decode(segments[index] ?? '');
  });
  if (isOpen) parameters.rest = decode(segments.slice(parts.length).join('/'));
  return parameters;
}

/** As the API server reads a boolean: anything but absent, `0` and `false` is true. */
export function isOn(query: URLSearchParams, name: string): boolean {
  return !/^(0|false)$/i.test(query.get(name) ?? '0');
}

function decode(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    throw new HttpError(400, 'the path has a bad percent escape');
  }
}

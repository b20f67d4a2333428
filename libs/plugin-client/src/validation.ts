import { isAbsolute, join, relative } from 'node:path';
import { quote } from './errors.js';

export const DEVICE_PLUGIN_VERSION = 'v1beta1';

const DRA_VERSIONS = ['v1.DRAPlugin', 'v1beta1.DRAPlugin'];
const MAX_DOMAIN_LENGTH = 244;
const MAX_DRIVER_NAME_LENGTH = 253;
const DNS_LABEL = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/;
const QUALIFIED_NAME = /^[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$/;
const CSI_VERSION = /^v?1((?:\.(?:0|[1-9]\d*))+)(?:[-+].*)?$/;

/** The errors here start with the kubelet's own words, which plugins and people search for. */
export function checkDevicePlugin(name: string, versions: readonly string[]): void {
  if (!versions.includes(DEVICE_PLUGIN_VERSION)) {
    throw new Error(
      `requested API version ${quote(versions.join(', '))} is not supported by kubelet. Supported version is ["${DEVICE_PLUGIN_VERSION}"]`,
    );
  }
  const fault = resourceNameFault(name);
  if (fault) throw new Error(`the ResourceName ${quote(name)} is invalid: ${fault}`);
}

function resourceNameFault(resource: string): string | undefined {
  const [domain = '', name, ...rest] = resource.split('/');
  if (name === undefined || rest.length > 0) return 'write it as domain/name, like example.com/gpu';
  if (domain.length > MAX_DOMAIN_LENGTH || !domain.split('.').every((l) => DNS_LABEL.test(l))) {
    return `make the domain a lower-case DNS name of at most ${MAX_DOMAIN_LENGTH} characters`;
  }
  if (domain.startsWith('requests.') || domain.endsWith('kubernetes.io')) {
    return 'use a domain of your own, which neither starts with "requests." nor ends with "kubernetes.io"';
  }
  if (!QUALIFIED_NAME.test(name)) {
    return 'after the slash use 1 to 63 of A-Z a-z 0-9 . _ - with a letter or digit at both ends';
  }
  return undefined;
}

/** The socket that a Register request names. Like the kubelet, it reads `/a.sock` as `a.sock`. */
export function resolveEndpoint(directory: string, endpoint: string): string {
  const path = join(directory, endpoint);
  const inside = relative(directory, path);
  if (
    ['', '..', 'kubelet.sock'].includes(inside) ||
    inside.startsWith('../') ||
    path.includes('\0')
  ) {
    throw new Error(
      `the endpoint ${quote(endpoint)} is invalid: give the file name of the plugin's own socket in ${directory}`,
    );
  }
  return path;
}

/** The socket that a GetInfo reply names. */
export function resolveAdvertisedEndpoint(socket: string, endpoint: string): string {
  const path = endpoint.replace(/^unix:(\/\/)?/, '') || socket;
  if (!isAbsolute(path) || path.includes('\0')) {
    throw new Error(
      `the endpoint ${quote(endpoint)} is invalid: give a socket's absolute path on the node, or nothing for the registration socket itself`,
    );
  }
  return join(path);
}

export function checkDriverName(name: string): void {
  if (name === '' || name.length > MAX_DRIVER_NAME_LENGTH) {
    throw new Error(
      `the driver name ${quote(name)} is invalid: use 1 to ${MAX_DRIVER_NAME_LENGTH} characters`,
    );
  }
  // It names a directory.
  if (/^\.\.?$|[/\p{Cc}]/u.test(name)) {
    throw new Error(
      `the driver name ${quote(name)} is invalid: use a DNS name, such as csi.example.com, with no slash or control character`,
    );
  }
}

/** The highest 1.x version that a CSI driver offers. */
export function chooseCsiVersion(versions: readonly string[]): string {
  const highest = versions
    .filter((v) => CSI_VERSION.test(v))
    .sort(compareCsiVersions)
    .at(-1);
  if (highest === undefined) {
    throw new Error(
      `none of the CSI versions ${quote(versions.join(', '))} is supported: offer a 1.x version, such as "1.0.0"`,
    );
  }
  return highest;
}

export function compareCsiVersions(a: string, b: string): number {
  const [left = [], right = []] = [a, b].map((v) =>
    CSI_VERSION.exec(v)?.[1]?.split('.').map(Number),
  );
  for (let index = 0; index < Math.max(left.length, right.length); index++) {
    const difference = (left[index] ?? 0) - (right[index] ?? 0);
    if (difference !== 0) return difference;
  }
  return 0;
}

/** The plugin's first choice among the DRA services that are known here. */
export function chooseDraVersion(versions: readonly string[]): string {
  const version = versions.find((offered) => DRA_VERSIONS.includes(offered));
  if (version === undefined) {
    throw new Error(
      `none of the DRA versions ${quote(versions.join(', '))} is supported: offer ${DRA_VERSIONS.join(' or ')}`,
    );
  }
  return version;
}

export function unknownTypeError(type: string): Error {
  return new Error(
    `no handler is registered for the plugin type ${quote(type)}: use DevicePlugin, CSIPlugin or DRAPlugin`,
  );
}

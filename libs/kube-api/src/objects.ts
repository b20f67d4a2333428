export interface ObjectMeta {
  name: string;
  uid: string;
  namespace?: string;
  resourceVersion?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  managedFields?: unknown;
}

export interface ApiObject {
  metadata: ObjectMeta;
}

/** A tag for paths. Each value stays one segment, whatever is in it. */
export function apiPath(fixed: TemplateStringsArray, ...values: string[]): string {
  return String.raw(fixed, ...values.map(segmentOf));
}

function segmentOf(value: string): string {
  if (/^\.{0,2}$/.test(value)) throw new Error(`"${value}" is not the name of an API object`);
  return encodeURIComponent(value);
}

/** For a Lease, which takes exactly six fractional digits. */
export function microTime(epochMs: number): string {
  return new Date(epochMs).toISOString().replace('Z', '000Z');
}

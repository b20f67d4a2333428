import { fieldPath, selectableResource } from './rules.js';
import { defaultsTo, type Field, object, oneOf, quantity, required, string } from './shape.js';

export function fieldRef(...paths: string[]): Field {
  return object({
    apiVersion: defaultsTo('v1', oneOf('v1')),
    fieldPath: required(string(fieldPath(...paths))),
  });
}

export const resourceFieldRef = object({
  containerName: string(),
  divisor: quantity,
  resource: required(string(selectableResource)),
});

// Package aws runs the built keelson against moto. No machine boots.
package aws
